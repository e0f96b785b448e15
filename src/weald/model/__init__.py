"""What a fit produces: flat arrays for many trees."""
