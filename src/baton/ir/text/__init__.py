"""Relay's text format: its grammar, its parser, and the spelling of its parts. `baton.ir.printer` lays programs out."""
