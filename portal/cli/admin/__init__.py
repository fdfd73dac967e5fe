"""`fairway admin`: commands that open the portal's database directly and call the same actions as its pages.

Each imports Django and the models inside its function, after `opened_portal` has loaded the settings.
"""
