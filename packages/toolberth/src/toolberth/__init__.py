"""A runtime that places an agent's tools in environments and journals every effect."""
