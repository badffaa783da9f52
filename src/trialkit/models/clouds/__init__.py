"""How `tk.model` finds and signs in to each cloud. A cloud's own library is imported only when a call is sent."""
