"""Questions about a program."""

from baton.relay.analysis.annotated_regions import *
from baton.relay.analysis.basic_blocks import *
from baton.relay.analysis.calibration import *
from baton.relay.analysis.call_graph import *
from baton.relay.analysis.census import *
from baton.relay.analysis.form import *
from baton.relay.analysis.variables import *
