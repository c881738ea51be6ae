"""What a policy would have cost on a history, and a policy that costs less."""
