"""Programs import the kinds of node from beside the visitors."""

from baton.ir import Call, Constant, Function, GlobalVar, If, Let, Op, Tuple, TupleGetItem, Var
