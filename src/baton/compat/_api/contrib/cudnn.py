"""`tvm.contrib.cudnn`, which programs ask before they choose a target."""


def exists() -> bool:
    return False
