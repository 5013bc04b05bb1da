"""One measuring command on many machines."""
