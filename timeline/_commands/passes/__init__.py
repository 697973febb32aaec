"""`commands.render`: a pass whose barriers are recorded once all its draws are known.

No barrier can stand inside a pass, and the draws say only later what the pass needs. So the draws
go into a secondary command buffer. At the end of the block the primary command buffer records one
barrier for all their uses, begins the pass, executes the secondary, and ends the pass.
"""
