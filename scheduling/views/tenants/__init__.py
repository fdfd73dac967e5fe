"""The pages of teams and departments: their usage, queue and members, and creating and removing them."""
