"""pyhf's JSON workspaces, and their patches."""
