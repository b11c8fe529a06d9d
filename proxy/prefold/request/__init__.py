"""Who is calling, for what, and whether they may."""
