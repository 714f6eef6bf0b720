"""The LLVM back end: `emit` writes a function of the loop language as LLVM IR, and `assemble` compiles that."""
