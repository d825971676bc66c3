"""The file of a saved model. docs/model-file.md describes it.

Every later release must open today's files. So each entry is written and read by name here,
whatever the classes call their fields, and a change of layout needs a new format version.
"""
