"""What is known of a servo, as plain data. It needs no Warp."""
