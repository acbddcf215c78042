"""The command line. A command imports what is slow when it runs, so that help is instant."""

import gc

# At the usual 700, a quarter of the time that imports take goes to looking for garbage.
gc.set_threshold(400_000)
