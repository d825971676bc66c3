"""The items' slopes: are they equal, are items guessed, and do the groups' curves cross?"""
