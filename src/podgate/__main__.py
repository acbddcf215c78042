from podgate.cli.main import main

raise SystemExit(main())
