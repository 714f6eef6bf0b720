"""What all else stands on: errors, element types, sizes, files, limits, workers, and the target."""
