"""The parts of the control cycle that concern single jobs: their status, deadlines, launches, logs and adoption."""
