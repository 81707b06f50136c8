"""`python -m jointmix`."""

from jointmix.cli.app import main

raise SystemExit(main())
