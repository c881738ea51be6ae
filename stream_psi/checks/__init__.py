"""The checks of `stream-psi check`. They create and change nothing in the broker or the store."""
