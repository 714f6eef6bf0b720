"""Back ends: loops in, machine code out. They know no operator."""
