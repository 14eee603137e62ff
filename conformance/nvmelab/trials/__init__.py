"""Trials of the suite itself: does it notice a drive that is known to be wrong?"""
