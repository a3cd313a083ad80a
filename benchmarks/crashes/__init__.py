"""Real processes, killed, paused and raced, and judged by what their destination holds."""
