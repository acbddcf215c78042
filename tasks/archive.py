"""Tasks that take files to an archive, and back."""

from podgate.archive import backing_up, planning, rechecking, restoring, sending, verifying
from podgate.runtime.steps import Step

# Each of these may have terabytes to read.
WEEK = 7 * 24

take_inventory = Step("inventory of {pod.name}", planning.take_inventory, hours=WEEK)
send_and_prove = Step("archive and prove {pod.name}", sending.send_and_prove, hours=WEEK)
delete_proven = Step("delete from {proof.pod.name}", sending.delete_proven, hours=WEEK)
restore_pod = Step("restore {wanted.owner} onto {wanted.pod.name}", restoring.restore_pod, hours=WEEK)
compare = Step("compare {pod.name}", verifying.compare, hours=WEEK)
recheck_batch = Step("recheck {batch.owner} in {batch.archive}", rechecking.recheck_batch, hours=WEEK)
back_up = Step("back up to {to}", backing_up.back_up, hours=24)
