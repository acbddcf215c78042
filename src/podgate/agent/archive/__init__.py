"""The pod's side of retire, restore, upload and verify. No byte of a file goes to the controller from here."""
