"""Atari under the RND protocol: sticky actions, a skip of 4, grey 84×84 frames in stacks of 4,
and no no-op starts, FIRE resets or endings at a lost life. A user may change the skip and colours.
"""
