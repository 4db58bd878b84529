@echo off
rem scripts/dqn for Windows.
call "%~dp0setup.cmd"
if errorlevel 1 exit /b %errorlevel%
"%~dp0..\.venv\Scripts\dqn.exe" %*
exit /b %errorlevel%
