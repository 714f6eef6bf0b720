"""`python -m tvm.driver.tvmc`."""

from baton.compat._api.driver.tvmc.main import main

if __name__ == "__main__":
    main()
