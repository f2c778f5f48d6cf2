"""What an interpreter does on the CPU: it places a Program, feeds it, starts its jobs and runs the rest."""
