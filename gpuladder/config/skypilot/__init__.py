"""SkyPilot's task files, read with the meaning that SkyPilot gives them."""
