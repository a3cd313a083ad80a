"""At-most-once writes: the door that they pass, and how their fate is settled."""
