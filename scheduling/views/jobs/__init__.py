"""The pages for submitting, listing and inspecting jobs, sweeps and job templates."""
