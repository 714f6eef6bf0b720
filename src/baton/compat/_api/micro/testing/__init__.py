"""`tvm.micro.testing`."""
