"""The command line. A command imports what is slow when it runs, so that help is instant."""
