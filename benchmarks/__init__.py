"""fslib beside its peers. book/reference/speed.md gives the method and the figures."""
