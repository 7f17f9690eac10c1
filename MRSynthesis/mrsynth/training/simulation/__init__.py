"""CT simulated from a real T1 and T2, which gives perfectly aligned pairs with a real T2 as the target."""
