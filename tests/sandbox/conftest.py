from support.sandboxes import engines as engines
from support.sandboxes import opened as opened
from support.sandboxes import overlays as overlays
