"""`python -m downslope`."""

from downslope.cli.main import main

main()
