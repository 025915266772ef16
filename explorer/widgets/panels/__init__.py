"""The widgets' HTML. Each panel is a function of the workspace, and its controls name commands."""
