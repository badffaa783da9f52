"""The parts of a comparison, on arrays. Only this needs numpy."""
