"""Questions about a program."""

from baton.relay.analysis.variables import *
