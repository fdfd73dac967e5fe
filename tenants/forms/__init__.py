"""The forms of this app's pages, and the bases of all others. A form collects text, and its spec validates it.

Forms may import `specs`, `queries`, `models` and the layers below them. They call no action: views do.
"""
