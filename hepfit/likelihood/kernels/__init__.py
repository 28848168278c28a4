"""The compiled likelihood and minimiser. `entry.run` is their one door."""
