@echo off
rem scripts/setup for Windows.
setlocal
for %%P in ("%~dp0..\.venv\Scripts\python.exe" "%PYTHON%" python py) do (
  %%P -S -c "import sys; sys.exit(sys.version_info < (3, 11))" >nul 2>nul
  if not errorlevel 1 set "found=%%~P" & goto install
)
echo dqn needs Python 3.11 or newer. Install it, or set PYTHON to its path. 1>&2
exit /b 2

:install
"%found%" "%~dp0install.py" %*
exit /b %errorlevel%
