"""Writes the statements that rebuild the objects of one call.

Dynamo's guards go by identity, and a stale guard shows only when an object changes between calls. So an object keeps
its variable from one call to the next, and a later call's statements only make the changes.

`objects.py` is the entry point. It hands each kind of object to the module for it.
"""
