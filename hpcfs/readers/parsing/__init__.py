"""Parse bytes into grids of numbers and strings, without assigning roles to rows or columns."""
