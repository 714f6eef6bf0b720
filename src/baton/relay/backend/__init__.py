"""What stands behind the executors."""
