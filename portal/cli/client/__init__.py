"""The commands that call a portal's REST API, such as `fairway submit`. They import neither Django nor `scheduling`."""
