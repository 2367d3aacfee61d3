"""The private network on which the members of a group have addresses of their own."""
