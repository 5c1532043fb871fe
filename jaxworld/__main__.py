"""`python -m jaxworld`."""

from jaxworld.cli import main

raise SystemExit(main())
