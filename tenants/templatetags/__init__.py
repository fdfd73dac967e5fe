"""The template tags and filters that pages share. This is a top layer, which may import the rest of `tenants`."""
