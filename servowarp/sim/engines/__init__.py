"""C MuJoCo and MuJoCo Warp behind one interface."""
