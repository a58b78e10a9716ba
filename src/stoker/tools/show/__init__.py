"""`loader.show()`: batches as pictures with captions.

`sheet` loads the samples, and `boxes` finds their boxes and points. `cells` and `rendering` turn
them into pictures and captions, `grid` draws those as one image, and `display` shows or saves it.
"""
